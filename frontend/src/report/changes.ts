/** What an edit changed: in the sources, and among the findings. */

import { parsePatch, structuredPatch, type StructuredPatchHunk } from "diff";
import type { Finding, Source } from "./types";

export interface FileDiff {
  path: string;
  hunks: StructuredPatchHunk[];
}

const DIFF_MILLISECONDS = 100;

function replacement(before: string, after: string): StructuredPatchHunk {
  const [old, now] = [before.split("\n"), after.split("\n")];
  const lines = [...old.map((line) => `-${line}`), ...now.map((line) => `+${line}`)];
  return { oldStart: 1, oldLines: old.length, newStart: 1, newLines: now.length, lines };
}

export function diffSources(before: Source[], after: Source[]): FileDiff[] {
  const textIn = (sources: Source[], path: string) =>
    sources.find((source) => source.path === path)?.text.replace(/\r\n?/g, "\n") ?? "";
  return [...new Set([...after, ...before].map((source) => source.path))].flatMap((path) => {
    const [old, now] = [textIn(before, path), textIn(after, path)];
    if (old === now) return [];
    const options = { context: 2, timeout: DIFF_MILLISECONDS };
    const patch = structuredPatch(path, path, old, now, undefined, undefined, options);
    return [{ path, hunks: patch?.hunks ?? [replacement(old, now)] }];
  });
}

/** Cuts a hunk down to one unchanged line around each change, so that a fix fits its panel. */
function tightened({ lines, oldStart, newStart }: StructuredPatchHunk): StructuredPatchHunk[] {
  const hunks: StructuredPatchHunk[] = [];
  let hunk: StructuredPatchHunk | undefined;
  for (const [index, line] of lines.entries()) {
    const [inOld, inNew] = [Number(!/^[+\\]/.test(line)), Number(!/^[-\\]/.test(line))];
    if (lines.slice(Math.max(0, index - 1), index + 2).some((near) => /^[-+]/.test(near))) {
      if (!hunk) hunks.push((hunk = { oldStart, oldLines: 0, newStart, newLines: 0, lines: [] }));
      hunk.lines.push(line);
      hunk.oldLines += inOld;
      hunk.newLines += inNew;
    } else hunk = undefined;
    oldStart += inOld;
    newStart += inNew;
  }
  return hunks;
}

/** Undefined if `patch` is not a unified diff. */
export function diffOfPatch(patch: string): FileDiff[] | undefined {
  try {
    const files = parsePatch(patch).filter((file) =>
      file.hunks.some((hunk) => hunk.lines.length > 0),
    );
    const diffs = files.map(({ newFileName, hunks }) => ({
      path: (newFileName ?? "").replace(/^b\//, ""),
      hunks: hunks.flatMap(tightened),
    }));
    return diffs.length > 0 ? diffs : undefined;
  } catch {
    return undefined;
  }
}

/** The first and last line on which an old line may now stand: a range, if it was rewritten. */
function linesAfter(hunks: StructuredPatchHunk[], line: number): [number, number] {
  let shift = 0;
  for (const hunk of hunks) {
    if (line < hunk.oldStart) break;
    let [old, now] = [hunk.oldStart, hunk.newStart];
    for (const [index, text] of hunk.lines.entries()) {
      if (old === line && text[0] === " ") return [now, now];
      if (old === line && text[0] === "-") {
        const rest = hunk.lines.slice(index);
        const end = rest.findIndex((other) => other[0] === " ");
        const added = (end < 0 ? rest : rest.slice(0, end)).filter((other) => other[0] === "+");
        return [now, now + added.length - 1];
      }
      if (text[0] === " " || text[0] === "-") old++;
      if (text[0] === " " || text[0] === "+") now++;
    }
    shift += hunk.newLines - hunk.oldLines;
  }
  return [line + shift, line + shift];
}

function isSameFault(old: Finding, now: Finding, diffs: FileDiff[]): boolean {
  if (old.kind !== now.kind) return false;
  const role = old.culprit && now.culprit ? "culprit" : "origin";
  const [before, after] = [old[role], now[role]];
  if (!before || !after) return old.tensor?.name === now.tensor?.name;
  const hunks = diffs.find((diff) => diff.path === before.file)?.hunks ?? [];
  const [first, last] = linesAfter(hunks, before.line);
  return before.file === after.file && first <= after.line && after.line <= last;
}

export type Fate = "gone" | "stayed" | "appeared";

export function compareFindings(before: Finding[], after: Finding[], diffs: FileDiff[]) {
  const unmatched = new Set(before);
  const current = after.map((finding): { finding: Finding; fate: Fate } => {
    const match = [...unmatched].find((old) => isSameFault(old, finding, diffs));
    if (match) unmatched.delete(match);
    return { finding, fate: match ? "stayed" : "appeared" };
  });
  return [...[...unmatched].map((finding) => ({ finding, fate: "gone" as Fate })), ...current];
}
