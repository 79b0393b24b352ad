import { Button, Menu, Text } from "@mantine/core";
import { ChevronDown, FileText } from "lucide-react";
import type { Api } from "../api/client";
import { useDownload } from "../api/useDownload";

/** Downloads the HTML report. Reports are sent to others, so samples are included only on request. */
export function ReportMenu({ model }: { model: Api["Model"] }) {
  const download = useDownload();
  const path = `/api/models/${model.id}/report`;
  return (
    <Menu position="bottom-end" shadow="md">
      <Menu.Target>
        <Button
          variant="default"
          leftSection={<FileText size={16} />}
          rightSection={<ChevronDown size={14} />}
        >
          Report
        </Button>
      </Menu.Target>
      <Menu.Dropdown>
        <Menu.Item onClick={() => download.mutate(path)}>
          Without samples
          <Text size="xs" c="dimmed">
            One HTML file with the measurements
          </Text>
        </Menu.Item>
        <Menu.Item onClick={() => download.mutate(`${path}?samples=true`)}>
          With the changed samples
          <Text size="xs" c="dimmed">
            Contains images or text from your dataset
          </Text>
        </Menu.Item>
      </Menu.Dropdown>
    </Menu>
  );
}
