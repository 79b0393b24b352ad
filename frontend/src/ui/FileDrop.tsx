import { Button, Group, Progress, Stack, Text } from "@mantine/core";
import { Dropzone } from "@mantine/dropzone";
import { UploadCloud } from "lucide-react";
import type { ReactNode } from "react";
import type { Upload, UploadProgress } from "../api/useUpload";
import { formatBytes } from "./format";
import { Notice } from "./Notice";

interface Props<Result> {
  title: string;
  children: ReactNode;
  upload: Upload<Result>;
  onDone?: (result: Result) => void;
  height?: number;
}

export function FileDrop<Result>({ title, children, upload, onDone, height = 130 }: Props<Result>) {
  return (
    <Stack gap="xs">
      {upload.progress ? (
        <UploadProgressBar progress={upload.progress} height={height} />
      ) : (
        <Dropzone
          onDrop={(files) => upload.mutate(files, { onSuccess: (result) => onDone?.(result) })}
          loading={upload.isPending}
          useFsAccessApi={false}
          inputProps={{ "aria-label": title }}
          p={0}
        >
          <Stack align="center" justify="center" gap={4} mih={height} p="md" ta="center">
            <UploadCloud size={28} color="var(--mantine-color-anchor)" />
            <Text fw={600}>{title}</Text>
            <Text size="sm" c="dimmed" maw={480}>
              {children}
            </Text>
          </Stack>
        </Dropzone>
      )}
      {upload.error && <Notice kind="error">{upload.error.message}</Notice>}
    </Stack>
  );
}

function UploadProgressBar({ progress, height }: { progress: UploadProgress; height: number }) {
  const { sentBytes, totalBytes, cancel } = progress;
  return (
    <Stack justify="center" gap="xs" mih={height} px="xl">
      <Group justify="space-between">
        <Text size="sm">
          Uploading: {formatBytes(sentBytes)} of {formatBytes(totalBytes)}
        </Text>
        <Button size="compact-xs" variant="default" onClick={cancel}>
          Cancel
        </Button>
      </Group>
      <Progress value={(100 * sentBytes) / (totalBytes || 1)} aria-label="Upload" />
    </Stack>
  );
}
