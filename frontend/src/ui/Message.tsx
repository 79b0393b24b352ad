import { Code } from "@mantine/core";

/** A message from the server, with its `backtick` spans rendered as code. */
export function Message({ text }: { text: string }) {
  return text.split(/`([^`\n]+)`/).map((part, index) =>
    // biome-ignore lint/suspicious/noArrayIndexKey: the parts of a string are never reordered
    index % 2 ? <Code key={index}>{part}</Code> : part,
  );
}
