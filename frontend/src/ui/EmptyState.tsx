import { Group, Paper, Stack, Text, ThemeIcon, Title } from "@mantine/core";
import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";

interface Props {
  icon: LucideIcon;
  title: string;
  children: ReactNode;
  actions?: ReactNode;
}

/** An empty state with an explanation and the next actions. */
export function EmptyState({ icon: Icon, title, children, actions }: Props) {
  return (
    <Paper withBorder py={56} px="md">
      <Stack align="center" gap="xs" maw={500} mx="auto" ta="center">
        <ThemeIcon variant="light" size={48} radius="xl">
          <Icon size={24} />
        </ThemeIcon>
        <Title order={2}>{title}</Title>
        <Text size="sm" c="dimmed">
          {children}
        </Text>
        {actions && (
          <Group mt="sm" gap="xs" justify="center">
            {actions}
          </Group>
        )}
      </Stack>
    </Paper>
  );
}
