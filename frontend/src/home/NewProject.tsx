import { Box, Divider, Flex, Paper, Stack } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Play } from "lucide-react";
import { useLocation } from "wouter";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectUrl } from "../project/screenNames";
import { useImport } from "../project/useImport";
import { ActionButton } from "../ui/ActionButton";
import { FileDrop } from "../ui/FileDrop";
import { HubImport } from "./HubImport";

export function NewProject() {
  const [, navigate] = useLocation();
  const openProject = (project: Api["Project"]) => navigate(getProjectUrl(project));
  const upload = useImport();
  const demo = useMutation({ mutationFn: () => unwrapResponse(client.POST("/api/projects/demo")) });
  return (
    <Flex gap="md" wrap="wrap" align="flex-start">
      <Box flex="2 1 420px">
        <FileDrop<Api["ImportResult"]>
          title="Drop a model and its samples, or click to choose"
          upload={upload}
          onDone={({ project }) => openProject(project)}
          height={226}
        >
          An ONNX file or a Hugging Face directory, with images, text, audio or arrays. An exported
          project opens here too.
        </FileDrop>
      </Box>
      <Paper withBorder p="md" flex="1 1 280px" miw={0}>
        <Stack gap="sm">
          <HubImport onDone={openProject} />
          <Divider label="No model at hand?" />
          <ActionButton
            leftSection={<Play size={15} />}
            loading={demo.isPending}
            onClick={() => demo.mutate(undefined, { onSuccess: openProject })}
          >
            Open the demo
          </ActionButton>
        </Stack>
      </Paper>
    </Flex>
  );
}
