import { ActionIcon, Menu } from "@mantine/core";
import { Ellipsis, Pencil, Trash2 } from "lucide-react";
import type { ReactNode } from "react";

interface Props {
  subject: string;
  editLabel?: string;
  onEdit: () => void;
  onDelete: () => void;
  children?: ReactNode;
}

export function MoreMenu({ subject, editLabel = "Rename", onEdit, onDelete, children }: Props) {
  return (
    <Menu position="bottom-end" shadow="md">
      <Menu.Target>
        <ActionIcon variant="subtle" color="gray" aria-label={`More for ${subject}`}>
          <Ellipsis size={17} />
        </ActionIcon>
      </Menu.Target>
      <Menu.Dropdown>
        <Menu.Item leftSection={<Pencil size={15} />} onClick={onEdit}>
          {editLabel}
        </Menu.Item>
        {children}
        <Menu.Item
          c="var(--mantine-color-error)"
          leftSection={<Trash2 size={15} />}
          onClick={onDelete}
        >
          Delete
        </Menu.Item>
      </Menu.Dropdown>
    </Menu>
  );
}
