import { Radio, Stack, TextInput } from "@mantine/core";
import { CloudDownload } from "lucide-react";
import { useState } from "react";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useSystem } from "../api/system";
import { ActionButton } from "../ui/ActionButton";
import { formatBytes } from "../ui/format";
import { Notice } from "../ui/Notice";
import { ServerForm } from "../ui/ServerForm";
import { createProject } from "./createProject";

/** The radio value for an export from safetensors. No ONNX path is equal to it. */
const EXPORT = "safetensors";

interface Listing {
  repository: string;
  files: Api["HubFile"][];
  selectedPath: string;
}

/** Extract OWNER/NAME from a repository name or URL. */
function parseRepository(text: string): string {
  return text
    .trim()
    .replace(/^(hf:\/\/|(https?:\/\/)?(huggingface|hf)\.co\/)(models\/)?/, "")
    .split("/")
    .slice(0, 2)
    .join("/");
}

function importModel(repository: string, path: string) {
  const body = { repository, path: path === EXPORT ? undefined : path };
  return createProject(repository, (id) =>
    unwrapResponse(
      client.POST("/api/projects/{project_id}/models/hub", { ...getProjectParams(id), body }),
    ),
  );
}

/** Imports a Hugging Face repository. Unless it has exactly one ONNX file, it asks which first. */
export function HubImport({ onDone }: { onDone: (project: Api["Project"]) => void }) {
  const [text, setText] = useState("");
  const [lastListing, setListing] = useState<Listing>();
  const repository = parseRepository(text);
  const listing = lastListing?.repository === repository ? lastListing : undefined;
  const canExport = useSystem().data?.extras.export ?? true;

  async function submit() {
    if (listing) return importModel(repository, listing.selectedPath);
    const files = await unwrapResponse(
      client.GET("/api/hub/files", { params: { query: { repository } } }),
    );
    const defaultFile = files.find(({ path }) => /(^|\/)model\.onnx$/.test(path)) ?? files[0];
    if (defaultFile && files.length === 1) return importModel(repository, defaultFile.path);
    setListing({ repository, files, selectedPath: defaultFile?.path ?? EXPORT });
  }
  const isExport = listing?.selectedPath === EXPORT;
  return (
    <ServerForm
      submit={submit}
      onDone={(project) => project && onDone(project)}
      renderActions={(isPending) => (
        <ActionButton
          type="submit"
          variant={listing ? "filled" : "default"}
          leftSection={<CloudDownload size={16} />}
          loading={isPending}
          disabled={!repository || (isExport && !canExport)}
        >
          {isExport ? "Export to ONNX" : "Import"}
        </ActionButton>
      )}
    >
      <TextInput
        label="Hugging Face model"
        placeholder="owner/name, or its URL"
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      {listing && listing.files.length > 0 && (
        <Radio.Group
          label="File"
          value={listing.selectedPath}
          onChange={(selectedPath) => setListing({ ...listing, selectedPath })}
        >
          <Stack gap={6} mt={6}>
            {listing.files.map(({ path, size_bytes }) => (
              <Radio key={path} value={path} label={`${path} (${formatBytes(size_bytes)})`} />
            ))}
            {canExport && <Radio value={EXPORT} label="Export from safetensors" />}
          </Stack>
        </Radio.Group>
      )}
      {listing?.files.length === 0 && (
        <Notice kind={canExport ? "info" : "warning"}>
          {`${repository} has no ONNX file. ${
            canExport
              ? "Billhook can export its safetensors weights."
              : "To export its safetensors weights, install `billhook[export]` on the server."
          }`}
        </Notice>
      )}
    </ServerForm>
  );
}
