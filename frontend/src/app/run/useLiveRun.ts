import { useCallback, useEffect, useState } from "react";
import { api, type Api } from "../../api/client";
import { isPassing, useLoaded } from "../../api/useLoaded";
import { MOST_SHOWN } from "../../debugger/details/Output";

const RECONNECT_MILLISECONDS = 2000;

export interface Live {
  status?: Api["StatusEvent"];
  progress?: Api["Progress"];
  output: string;
  lost?: boolean;
}

/** A run, kept up to date by its event stream until it finishes. */
export function useLiveRun(id: string) {
  const { value: run, error, reload } = useLoaded(useCallback(() => api.run(id), [id]));
  const [live, setLive] = useState<Live>({ output: "" });
  const [connection, setConnection] = useState(0);
  const following = !!run && run.status !== "finished" && (!error || isPassing(error));

  useEffect(() => {
    if (!following) return;
    const stream = api.events(id);
    let timer: ReturnType<typeof setTimeout> | undefined;
    // The browser resumes a stream that broke. A new stream starts again from the first event.
    let resumed = false;
    stream.onopen = () => {
      const fresh = !resumed;
      resumed = true;
      setLive((live) => ({ ...live, lost: false, output: fresh ? "" : live.output }));
    };
    stream.onerror = () => {
      setLive((live) => ({ ...live, lost: true }));
      if (stream.readyState !== EventSource.CLOSED) return;
      timer = setTimeout(() => {
        reload();
        setConnection((count) => count + 1);
      }, RECONNECT_MILLISECONDS);
    };
    function on<Name extends keyof Api["Events"]>(
      name: Name,
      handle: (data: Api["Events"][Name]) => void,
    ) {
      stream.addEventListener(name, (event) => handle(JSON.parse(event.data)));
    }
    on("status", (status) =>
      setLive((live) =>
        status.attempt > (live.status?.attempt ?? Infinity)
          ? { status, output: "" }
          : { ...live, status },
      ),
    );
    on("progress", (progress) => setLive((live) => ({ ...live, progress })));
    on("output", ({ text }) =>
      setLive((live) => ({ ...live, output: (live.output + text).slice(-2 * MOST_SHOWN) })),
    );
    on("report", reload);
    on("end", () => {
      stream.close();
      reload();
    });
    return () => {
      stream.close();
      clearTimeout(timer);
    };
  }, [id, following, connection, reload]);

  return { run, error, reload, live, lost: following && (!!live.lost || !!error) };
}
