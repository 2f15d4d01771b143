/** The CodeMirror set-up that the start page and the source panel share. */

import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import { indentUnit, syntaxHighlighting } from "@codemirror/language";
import { countColumn, EditorState, type Extension } from "@codemirror/state";
import { Decoration, EditorView, keymap } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import "./editor.css";

/** In Python, a wrapped line that carried on at the margin would read as the end of its block. */
const hangingIndent = EditorView.decorations.of(({ visibleRanges, state }) => {
  const starts = new Map<number, number>();
  for (const { from, to } of visibleRanges) {
    for (let at = from; at <= to; at = state.doc.lineAt(at).to + 1) {
      const { from: start, text } = state.doc.lineAt(at);
      starts.set(start, countColumn(text, state.tabSize, text.length - text.trimStart().length));
    }
  }
  return Decoration.set(
    Array.from(starts, ([start, indent]) =>
      Decoration.line({ attributes: { style: `--indent: ${indent}ch` } }).range(start),
    ),
  );
});

export function pythonEditor(label: string, onChange?: (text: string) => void): Extension {
  const nonce = document.querySelector<HTMLMetaElement>("meta[name=csp-nonce]")?.content;
  return [
    EditorView.cspNonce.of(nonce ?? ""),
    EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
    EditorView.lineWrapping,
    hangingIndent,
    pythonLanguage,
    syntaxHighlighting(classHighlighter),
    keymap.of(defaultKeymap),
    onChange
      ? [
          history(),
          indentUnit.of("    "),
          // Escape, then Tab, still moves the focus out of the editor.
          keymap.of([...historyKeymap, indentWithTab]),
          EditorView.updateListener.of((update) => {
            if (update.docChanged) onChange(update.state.doc.toString());
          }),
        ]
      : [EditorState.readOnly.of(true), EditorView.contentAttributes.of({ inputmode: "none" })],
  ];
}
