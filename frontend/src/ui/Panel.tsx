import { Box, Group, Paper, Text, Title } from "@mantine/core";
import type { ReactNode } from "react";

interface Props {
  title: ReactNode;
  hint?: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function Panel({ title, hint, actions, children }: Props) {
  return (
    <Paper component="section" withBorder p="md" miw={0}>
      <Group justify="space-between" align="flex-start" gap="xs" mb={children ? "sm" : 0}>
        <Box flex="1 1 auto" miw={0} w={hint ? "16rem" : undefined}>
          <Title order={2}>{title}</Title>
          {hint && (
            <Text size="xs" c="dimmed" mt={2}>
              {hint}
            </Text>
          )}
        </Box>
        {actions && <Group gap="xs">{actions}</Group>}
      </Group>
      {children}
    </Paper>
  );
}
