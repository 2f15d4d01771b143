import { EditorView, lineNumbers, placeholder } from "@codemirror/view";
import { useEffectEvent, useLayoutEffect, useRef } from "react";
import { pythonEditor } from "../../ui/editor";

export function PasteBox({
  initial,
  onChange,
}: {
  initial: string;
  onChange: (text: string) => void;
}) {
  const host = useRef<HTMLDivElement>(null);
  const changed = useEffectEvent(onChange);
  const initialText = useEffectEvent(() => initial);
  useLayoutEffect(() => {
    const view = new EditorView({
      parent: host.current as HTMLElement,
      doc: initialText(),
      extensions: [
        pythonEditor("Script", (text) => changed(text)),
        lineNumbers(),
        placeholder("Paste a PyTorch script here"),
        // The page handles dropped files; the editor would insert their text.
        EditorView.domEventHandlers({ drop: (event) => !!event.dataTransfer?.files.length }),
      ],
    });
    return () => view.destroy();
  }, []);
  return <div ref={host} className="editor" />;
}
