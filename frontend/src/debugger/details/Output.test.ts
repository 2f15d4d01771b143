import { expect, test } from "vitest";
import { asShown } from "./Output";

test("output reads as it would in a terminal", () => {
  expect(asShown("\r10%\r100%\r\n\x1b[1;31mred\x1b[0m\r\n")).toBe("100%\nred\n");
});
