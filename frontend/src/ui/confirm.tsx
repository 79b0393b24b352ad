import { Text } from "@mantine/core";
import { modals } from "@mantine/modals";

export function confirmDeletion(subject: string, consequence: string, onConfirm: () => void) {
  modals.openConfirmModal({
    title: `Delete ${subject}?`,
    children: <Text size="sm">{consequence} This cannot be undone.</Text>,
    labels: { confirm: "Delete", cancel: "Keep" },
    confirmProps: { color: "red" },
    onConfirm,
  });
}
