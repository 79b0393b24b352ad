import { ActionIcon, Menu } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { LogOut } from "lucide-react";
import { signOut } from "../api/session";

export function SessionMenu() {
  const { mutate } = useMutation({ mutationFn: signOut });
  return (
    <Menu position="bottom-end" shadow="md">
      <Menu.Target>
        <ActionIcon variant="subtle" color="gray" aria-label="Session">
          <LogOut size={17} />
        </ActionIcon>
      </Menu.Target>
      <Menu.Dropdown>
        <Menu.Item onClick={() => mutate("this")}>Sign out</Menu.Item>
        <Menu.Item onClick={() => mutate("all")}>Sign out all browsers</Menu.Item>
      </Menu.Dropdown>
    </Menu>
  );
}
