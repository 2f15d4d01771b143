import { expect, test } from "vitest";
import { finding, site } from "./builders";
import { compareFindings, diffOfPatch, diffSources } from "./changes";

const source = (letters: string) => [
  { path: "train.py", text: [...letters].join("\n"), cells: [] },
];
const at = (line: number) => finding({ culprit: site(line) });

test.each([
  ["lines added above", "XYabcdefghij", [10], ["stayed"]],
  ["a line removed just above", "abcdefhij", [7], ["stayed"]],
  ["the line rewritten", "abcdefgXYij", [9], ["stayed"]],
  ["the line rewritten, and healthy", "abcdefgXij", [], ["gone"]],
  ["another fault on the same number", "XYabcdefghij", [8], ["gone", "appeared"]],
  ["the line removed, and a fault on the next", "abcdefgij", [8], ["gone", "appeared"]],
])("a finding on line 8, after %s", (_, edited, lines, fates) => {
  const diffs = diffSources(source("abcdefghij"), source(edited));
  expect(compareFindings([at(8)], lines.map(at), diffs).map(({ fate }) => fate)).toEqual(fates);
});

test("a change of line ends alone is no change", () => {
  const crlf = [{ path: "train.py", text: "a\r\nb", cells: [] }];
  expect(diffSources(crlf, source("ab"))).toEqual([]);
});

test("a patch is shown with one line of context, on the right numbers", () => {
  const patch = "--- a/m.py\n+++ b/m.py\n@@ -1,8 +1,8 @@\n a\n b\n-c\n d\n e\n f\n+X\n g\n h\n";
  expect(diffOfPatch(patch)?.[0]?.hunks).toMatchObject([
    { oldStart: 2, newStart: 2, lines: [" b", "-c", " d"] },
    { oldStart: 6, newStart: 5, lines: [" f", "+X", " g"] },
  ]);
});

test("a patch is read by file, and other text is not a patch", () => {
  const patch = "diff --git a/m.py b/m.py\n--- a/m.py\n+++ b/m.py\n@@ -1 +1 @@\n-a\n+b\n";
  expect(diffOfPatch(patch)).toMatchObject([{ path: "m.py", hunks: [{ lines: ["-a", "+b"] }] }]);
  expect(diffOfPatch("@@ nonsense")).toBeUndefined();
});
