import { diffWordsWithSpace, type StructuredPatchHunk } from "diff";
import type { ReactNode } from "react";
import type { FileDiff } from "../report/changes";
import { counted } from "../report/words";
import "./Diff.css";

const MOST_LINES = 400;
const LONGEST_COMPARED = 300;

/** Where one line replaces one line, marks the words that differ. */
function emphasised(lines: string[], index: number): ReactNode {
  const line = lines[index] ?? "";
  const start = line[0] === "-" ? index : index - 1;
  const signs = [-1, 0, 1, 2].map((by) => lines[start + by]?.[0] ?? " ").join("");
  const [old = "", now = ""] = lines.slice(start, start + 2).map((text) => text.slice(1));
  if (
    line[0] === " " ||
    !/^[^-]-\+[^+]$/.test(signs) ||
    old.length + now.length > LONGEST_COMPARED
  ) {
    return line.slice(1);
  }
  return diffWordsWithSpace(old, now)
    .filter((part) => (line[0] === "-" ? !part.added : !part.removed))
    .map((part, key) =>
      part.added || part.removed ? <mark key={key}>{part.value}</mark> : part.value,
    );
}

function Hunk({ hunk }: { hunk: StructuredPatchHunk }) {
  const lines = hunk.lines.filter((line) => !line.startsWith("\\"));
  const rows: ReactNode[] = [];
  let [old, now] = [hunk.oldStart, hunk.newStart];
  for (const [index, [sign]] of lines.slice(0, MOST_LINES).entries()) {
    rows.push(
      <div
        key={index}
        className={`diff-line ${{ "+": "added", "-": "removed" }[sign ?? ""] ?? ""}`}
      >
        <span className="diff-number">{sign === "-" ? old : now}</span>
        <span className="diff-sign">{sign}</span>
        <span>{emphasised(lines, index)}</span>
      </div>,
    );
    if (sign !== "+") old++;
    if (sign !== "-") now++;
  }
  return (
    <div className="diff-hunk">
      {rows}
      {lines.length > MOST_LINES && (
        <div className="diff-path">and {counted(lines.length - MOST_LINES, "more line")}</div>
      )}
    </div>
  );
}

export function Diff({ files }: { files: FileDiff[] }) {
  return files.map((file, index) => (
    <div key={index} className="diff">
      <div className="diff-path">{file.path}</div>
      {file.hunks.map((hunk, key) => (
        <Hunk key={key} hunk={hunk} />
      ))}
    </div>
  ));
}
