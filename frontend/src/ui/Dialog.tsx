import { X } from "lucide-react";
import { useEffect, useRef, type ReactNode } from "react";
import { IconButton } from "./buttons";
import { Failure } from "./Message";
import { useAction } from "./useAction";

interface DialogProps {
  title: string;
  onClose: () => void;
  children: ReactNode;
}

export function Dialog({ title, onClose, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <div className="dialog-title">
        <h2>{title}</h2>
        <IconButton icon={X} label="Close" onClick={() => dialog.current?.close()} />
      </div>
      <div className="stack">{children}</div>
    </dialog>
  );
}

interface ConfirmProps extends DialogProps {
  verb: string;
  onConfirm: () => Promise<unknown>;
}

/** Asks before something that cannot be undone. */
export function Confirm({ verb, onConfirm, children, ...dialog }: ConfirmProps) {
  const { busy, error, run } = useAction();
  return (
    <Dialog {...dialog}>
      <p>{children}</p>
      <Failure error={error} />
      <div className="actions end">
        <button className="button" onClick={dialog.onClose}>
          Keep it
        </button>
        <button
          className="button danger"
          disabled={busy}
          onClick={() => run(() => onConfirm().then(dialog.onClose))}
        >
          {verb}
        </button>
      </div>
    </Dialog>
  );
}
