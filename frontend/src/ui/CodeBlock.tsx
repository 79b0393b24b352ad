import { Box, Button, Code, CopyButton } from "@mantine/core";
import { Check, Copy } from "lucide-react";

interface Props {
  code: string;
  label: string;
  height?: number;
}

export function CodeBlock({ code, label, height = 420 }: Props) {
  return (
    <Box pos="relative">
      <Code block mah={height} p="sm" tabIndex={0} role="region" aria-label={label}>
        {code}
      </Code>
      <CopyButton value={code}>
        {({ copied, copy }) => (
          <Button
            size="compact-xs"
            variant="default"
            pos="absolute"
            top={8}
            right={18}
            leftSection={copied ? <Check size={12} /> : <Copy size={12} />}
            onClick={copy}
          >
            {copied ? "Copied" : "Copy"}
          </Button>
        )}
      </CopyButton>
    </Box>
  );
}
