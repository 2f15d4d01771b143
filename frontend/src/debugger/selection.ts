/** What the user picked. It lives in the URL's fragment, so Back works and links keep it. */

import { useMemo } from "react";
import { ROLES, type Role } from "../report/types";
import { setHash, useHash } from "../ui/location";

export interface Selection {
  finding?: number;
  graph?: number;
  storage?: number;
  site?: Role;
  node?: number;
  event?: string;
  file?: string;
  line?: number;
  /** An index into the stack of whatever else is selected. */
  frame?: number;
}

export type Select = (selection: Selection, options?: { replace?: boolean }) => void;

const NUMBERS = ["finding", "graph", "storage", "node", "line", "frame"] as const;

export function parseSelection(hash: string): Selection {
  const fields = new URLSearchParams(hash.replace(/^#/, ""));
  const selection: Selection = {
    site: ROLES.find((role) => role === fields.get("site")),
    event: fields.get("event") ?? undefined,
    file: fields.get("file") ?? undefined,
  };
  for (const name of NUMBERS) {
    const text = fields.get(name) ?? "";
    if (/^\d+$/.test(text)) selection[name] = Number(text);
  }
  return selection;
}

export function formatSelection(selection: Selection): string {
  const fields = Object.entries(selection)
    .filter(([name, value]) => value !== undefined && !(name === "finding" && value === 0))
    .map(([name, value]) => [name, `${value}`]);
  return fields.length > 0 ? `#${new URLSearchParams(fields)}` : "";
}

export const replaceSelection: Select = (selection, options) =>
  setHash(formatSelection(selection), options);

export function useSelection(): Selection {
  const hash = useHash();
  return useMemo(() => parseSelection(hash), [hash]);
}
