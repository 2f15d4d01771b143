/** The CodeMirror set-up that the start page and the source panel share. */

import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { pythonLanguage } from "@codemirror/lang-python";
import { indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorState, type Extension } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import "./editor.css";

export function pythonEditor(label: string, onChange?: (text: string) => void): Extension {
  const nonce = document.querySelector<HTMLMetaElement>("meta[name=csp-nonce]")?.content;
  return [
    EditorView.cspNonce.of(nonce ?? ""),
    EditorView.contentAttributes.of({ "aria-label": label, tabindex: "0" }),
    EditorView.lineWrapping,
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
