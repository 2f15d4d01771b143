import { Check, Copy, type LucideIcon } from "lucide-react";
import { useEffect, useState, type ComponentProps } from "react";
import { copyText } from "./files";

type IconButtonProps = ComponentProps<"button"> & { icon: LucideIcon; label: string };

export function IconButton({ icon: Icon, label, ...button }: IconButtonProps) {
  return (
    <button type="button" className="icon-button" aria-label={label} title={label} {...button}>
      <Icon />
    </button>
  );
}

export function CopyButton({ text, label = "Copy" }: { text: string; label?: string }) {
  const [result, setResult] = useState<"Copied" | "Not copied">();
  useEffect(() => {
    if (!result) return;
    const timer = setTimeout(() => setResult(undefined), 2000);
    return () => clearTimeout(timer);
  }, [result]);
  const copy = () =>
    copyText(text).then(
      () => setResult("Copied"),
      () => setResult("Not copied"),
    );
  return (
    <button type="button" className="button" onClick={copy} aria-live="polite">
      {result === "Copied" ? <Check /> : <Copy />}
      {result ?? label}
    </button>
  );
}

/** A value that is only there to be copied: a link, a token. */
export function CopyField({ label, value }: { label: string; value: string }) {
  return (
    <div className="actions">
      <input
        className="grow mono"
        readOnly
        aria-label={label}
        value={value}
        onFocus={(event) => event.target.select()}
      />
      <CopyButton text={value} />
    </div>
  );
}

export const RUN_KEYS = /Mac|iPhone|iPad/.test(navigator.userAgent) ? "⌘ ↵" : "Ctrl ↵";

/** Calls `action` on Ctrl+Enter or Cmd+Enter, wherever the focus is. */
export function useRunKeys(action: (() => void) | undefined) {
  useEffect(() => {
    if (!action) return;
    const listener = (event: KeyboardEvent) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      if (document.querySelector("dialog[open]")) return;
      event.preventDefault();
      event.stopPropagation();
      action();
    };
    // Captured, because CodeMirror would insert a line.
    addEventListener("keydown", listener, true);
    return () => removeEventListener("keydown", listener, true);
  }, [action]);
}
