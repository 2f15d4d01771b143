/** The page inside an HTML export. See backend/gradblame/report/html.py for what it is given. */

import { FileWarning } from "lucide-react";
import { useMemo } from "react";
import { Debugger } from "../debugger/Debugger";
import { ExportMenu, type ExportFormat } from "../debugger/ExportMenu";
import { Heading } from "../debugger/Heading";
import { readReport } from "../report/reading";
import { Message } from "../ui/Message";
import { Logo, TopBar } from "../ui/TopBar";
import { messageOf } from "../ui/useAction";

async function textOf(json: string, format: ExportFormat): Promise<string> {
  if (format === "json") return json;
  return JSON.parse(document.getElementById("views")?.textContent ?? "")[format];
}

export function Offline({ json }: { json: string }) {
  const report = useMemo(() => {
    try {
      return readReport(json);
    } catch (error) {
      return messageOf(error);
    }
  }, [json]);

  if (typeof report === "string") {
    return (
      <Message icon={FileWarning} title="This report cannot be opened" whole>
        <p>{report}</p>
      </Message>
    );
  }
  const menu = <ExportMenu report={report} textOf={(format) => textOf(json, format)} offline />;
  return (
    <>
      <TopBar home={<Logo />} actions={menu}>
        <Heading title={report.entry || "Report"} report={report} />
      </TopBar>
      <Debugger report={report} />
    </>
  );
}
