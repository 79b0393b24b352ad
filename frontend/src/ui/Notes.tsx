import { Stack, Text } from "@mantine/core";
import { Message } from "./Message";

/** A result's notes, deduplicated. */
export function Notes({ notes }: { notes: readonly string[] }) {
  if (notes.length === 0) return null;
  return (
    <Stack gap={4} mt="xs">
      {[...new Set(notes)].map((note) => (
        <Text key={note} size="xs" c="dimmed">
          <Message text={note} />
        </Text>
      ))}
    </Stack>
  );
}
