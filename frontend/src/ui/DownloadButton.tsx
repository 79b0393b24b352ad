import type { ButtonProps } from "@mantine/core";
import { Download } from "lucide-react";
import { useDownload } from "../api/useDownload";
import { ActionButton } from "./ActionButton";

export function DownloadButton({ path, ...props }: { path: string } & ButtonProps) {
  const download = useDownload();
  return (
    <ActionButton
      flex="none"
      leftSection={<Download size={15} />}
      onClick={() => download.mutate(path)}
      {...props}
    />
  );
}
