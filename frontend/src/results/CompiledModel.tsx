import { Button, Group, Stack } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Cpu } from "lucide-react";
import { useState } from "react";
import type { Api } from "../api/client";
import { useSystem } from "../api/system";
import { useItems, useProject } from "../project/context";
import { ItemPicker } from "../project/ItemPicker";
import { ItemResult } from "../project/ItemResult";
import { isDynamic } from "../project/shapes";
import { ActionButton } from "../ui/ActionButton";
import { DescriptionList } from "../ui/DescriptionList";
import { DownloadButton } from "../ui/DownloadButton";
import { openDialog } from "../ui/FormDialog";
import { formatBytes, formatCount } from "../ui/format";
import { Notes } from "../ui/Notes";
import { Notice } from "../ui/Notice";
import { CompileForm, startCompilation, TARGET_LABELS } from "./CompileForm";
import { FileRow } from "./FileRow";
import { Snippets } from "./Snippets";
import { formatShapeRange } from "./shapeRanges";

const DESCRIPTION =
  "An ONNX file and a shared library with Billhook's kernels. Stock ONNX Runtime runs them after one added line, without Billhook.";

/** Compiles `model`, and shows the download and code of its compilations. */
export function CompiledModel({ model }: { model: Api["Model"] }) {
  const dynamicInputs = useProject().summary.inputs.filter(isDynamic);
  const compilations = useItems("compilation").items.filter(
    ({ model_id }) => model_id === model.id,
  );
  // A new compilation is shown as soon as it exists, whatever was selected before.
  const [selection, setSelection] = useState<{ id: string | null; newestId?: string }>();
  const newest = compilations[0];
  const compilation =
    (selection?.newestId === newest?.id && compilations.find(({ id }) => id === selection?.id)) ||
    newest;
  const compile = useMutation({ mutationFn: () => startCompilation(model.id, {}) });
  const isLinkerMissing = useSystem().data?.extras.compile === false;
  const openOptions = () =>
    openDialog("Compile", <CompileForm modelId={model.id} dynamicInputs={dynamicInputs} />);
  return (
    <Stack gap="sm">
      <FileRow title="For ONNX Runtime in any language" description={DESCRIPTION}>
        <Group gap="xs">
          {compilation && compilations.length > 1 && (
            <ItemPicker
              kind="compilation"
              items={compilations}
              selectedItem={compilation}
              selectItem={(id) => setSelection({ id, newestId: newest?.id })}
            />
          )}
          <Button variant="default" disabled={isLinkerMissing} onClick={openOptions}>
            Other targets or sizes
          </Button>
          {compilation?.ready && (
            <DownloadButton path={`/api/compilations/${compilation.id}/download`}>
              Compiled model ({formatBytes(compilation.size)})
            </DownloadButton>
          )}
          {(!compilation || compilation.job.dismissed) && (
            <ActionButton
              leftSection={<Cpu size={16} />}
              disabled={isLinkerMissing}
              loading={compile.isPending}
              onClick={() => compile.mutate()}
            >
              Compile
            </ActionButton>
          )}
        </Group>
      </FileRow>
      {isLinkerMissing && (
        <Notice kind="info">
          Compiling needs a linker. Install `billhook[compile]` on the server.
        </Notice>
      )}
      {compilation && (
        <ItemResult kind="compilation" item={compilation}>
          {({ result }) => result && <CompilationView result={result} />}
        </ItemResult>
      )}
    </Stack>
  );
}

function CompilationView({ result }: { result: Api["CompilationSummary"] }) {
  const { library_name, targets, shapes, is_fully_native, verified_shape_count, snippets } = result;
  const sizes = Object.entries(shapes).map(
    ([name, range]) => `${name}: ${formatShapeRange(range)}`,
  );
  return (
    <>
      <DescriptionList
        entries={{
          Library: `${library_name}, for ${targets.map((target) => TARGET_LABELS[target] ?? target).join(" and ")}`,
          "Accepted sizes": sizes.join("; "),
          "C ABI": is_fully_native
            ? "Also runs without ONNX Runtime, through model.h"
            : "Not available: some operators need ONNX Runtime",
          Verified: verified_shape_count
            ? `Its outputs match at ${formatCount(verified_shape_count, "shape")}`
            : "No: this server cannot run its targets",
        }}
      />
      <Notes notes={Object.values(result.fallback_reasons)} />
      <Snippets snippets={snippets} />
    </>
  );
}
