import "./ui/base.css";
import { createRoot } from "react-dom/client";
import { App } from "./app/App";
import { warmUpLayout } from "./debugger/graph/layoutWorker";
import { Offline } from "./offline/Offline";
import { Boundary } from "./ui/Message";
import { applyRememberedTheme } from "./ui/TopBar";

const exported = document.getElementById("report")?.textContent;

applyRememberedTheme();
warmUpLayout();
createRoot(document.getElementById("root") as HTMLElement).render(
  <Boundary what="The page" whole>
    {exported === undefined ? <App /> : <Offline json={exported} />}
  </Boundary>,
);
