import { Box, Group, Text } from "@mantine/core";
import type { ReactNode } from "react";

interface Props {
  title: string;
  description: string;
  /** The buttons that create or download the file. */
  children: ReactNode;
}

export function FileRow({ title, description, children }: Props) {
  return (
    <Group justify="space-between" gap="xs">
      <Box flex="1 1 18rem">
        <Text size="sm" fw={550}>
          {title}
        </Text>
        <Text size="xs" c="dimmed">
          {description}
        </Text>
      </Box>
      {children}
    </Group>
  );
}
