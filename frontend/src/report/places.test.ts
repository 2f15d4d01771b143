import { expect, test } from "vitest";
import { report } from "./builders";
import { describePlace, extentOnLine } from "./places";

test("a notebook's lines are counted within their cell", () => {
  const cells = [
    { number: 1, first_line: 1 },
    { number: 4, first_line: 6 },
  ];
  const notebook = report({ sources: [{ path: "a.ipynb", text: "", cells }] });
  expect(describePlace(notebook, { file: "a.ipynb", line: 7 })).toBe("cell 4, line 2");
  expect(describePlace(notebook, { file: "b.py", line: 7 })).toBe("b.py:7");
});

test.each([
  ['f("🔥", x.add_(1))', { column: 7, end_line: 1, end_column: 16 }, "x.add_(1)"],
  ["y = net(", { column: 4, end_line: 3, end_column: 1 }, "net("],
  ["    x += 1 ", null, "x += 1"],
  ["  x", { column: 50, end_line: 1, end_column: 60 }, "x"],
])("the expression underlined in %s", (text, span, expected) => {
  expect(text.slice(...extentOnLine(text, { file: "", line: 1, span }))).toBe(expected);
});
