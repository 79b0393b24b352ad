import { Badge, Code, Group, Image, Stack, Text } from "@mantine/core";
import type { Api } from "../api/client";

type Preview = Api["Preview"];

export function SamplePreviews({ previews }: { previews: readonly Preview[] }) {
  return (
    <Group gap="md" align="flex-start">
      {previews.map((preview) =>
        preview.image ? (
          <ImagePreview key={preview.name} preview={preview} />
        ) : (
          <TextPreview key={preview.name} preview={preview} />
        ),
      )}
    </Group>
  );
}

function ImagePreview({ preview: { name, label, image } }: { preview: Preview }) {
  return (
    <Stack gap={4} w={96} title={name}>
      <Image src={image} alt={name} radius="sm" h={96} fit="contain" />
      <Text size="xs" truncate>
        {label ? `Label: ${label}` : name}
      </Text>
    </Stack>
  );
}

function TextPreview({ preview: { name, label, text, tokens } }: { preview: Preview }) {
  return (
    <Stack gap={4} w="100%">
      <Text size="sm" component="div" lineClamp={3}>
        <Badge color="gray" mr="xs" maw={240}>
          {label ?? name}
        </Badge>
        {text}
      </Text>
      {tokens.length > 0 && <Code c="dimmed">{tokens.join(" ")}</Code>}
    </Stack>
  );
}
