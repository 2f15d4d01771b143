import { useRef, useState } from "react";

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : `${error}`);

/** Runs one asynchronous action at a time, and keeps what went wrong. */
export function useAction() {
  const [state, setState] = useState<{ busy: boolean; error?: string }>({ busy: false });
  const running = useRef(false);
  async function run(action: () => Promise<unknown>) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    try {
      await action();
      setState({ busy: false });
    } catch (error) {
      setState({ busy: false, error: messageOf(error) });
    } finally {
      running.current = false;
    }
  }
  return { ...state, run };
}
