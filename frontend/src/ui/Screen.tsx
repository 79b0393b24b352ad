import { Box, Group, Stack, Text, Title } from "@mantine/core";
import { useDocumentTitle } from "@mantine/hooks";
import type { ReactNode } from "react";
import { FormValidityProvider } from "./formValidity";

interface Props {
  title: string;
  description: ReactNode;
  /** Header buttons, with the primary action last. */
  actions?: ReactNode;
  children: ReactNode;
}

export function Screen({ title, description, actions, children }: Props) {
  useDocumentTitle(`${title} · Billhook`);
  return (
    <FormValidityProvider>
      <Stack gap="md">
        <Group justify="space-between" align="flex-end" gap="sm">
          <Box flex="1 1 16rem" miw={0}>
            <Title order={1}>{title}</Title>
            <Text size="sm" c="dimmed" mt={2}>
              {description}
            </Text>
          </Box>
          {actions && <Group gap="xs">{actions}</Group>}
        </Group>
        {children}
      </Stack>
    </FormValidityProvider>
  );
}
