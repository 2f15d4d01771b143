import type { ReactNode } from "react";
import type { Parent } from "../report/types";

export interface Editing {
  /** The text of each file that the user has typed in, by path. */
  drafts: Map<string, string>;
  onChange: (path: string, text: string) => void;
}

/** What the debugger's surroundings add to a report. An exported file adds nothing. */
export interface Host {
  editing?: Editing;
  /** What the run is doing, while its report can still improve. */
  pending?: string;
  parent?: Parent;
  parentLink?: ReactNode;
  applyFix?: (finding: number, fix: number) => Promise<void>;
  addPackage?: (name: string) => Promise<void>;
}
