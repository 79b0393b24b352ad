import { useQuery } from "@tanstack/react-query";
import { formatCount } from "../ui/format";
import { type Api, client, unwrapResponse } from "./client";

export function useSystem() {
  return useQuery({
    queryKey: ["system"],
    queryFn: () => unwrapResponse(client.GET("/api/system")),
    staleTime: "static",
  });
}

export function useWorkers() {
  return useQuery({
    queryKey: ["workers"],
    queryFn: () => unwrapResponse(client.GET("/api/workers")),
    refetchInterval: 10_000,
  });
}

const ENGINE_LABELS: Record<string, string> = {
  billhook: "Billhook",
  onnxruntime: "ONNX Runtime",
  openvino: "OpenVINO",
};

/** Return the display name of `engine`: `name`, or `name:provider` for an execution provider. */
export function getEngineLabel(engine: string): string {
  const [name = "", provider] = engine.split(":");
  const suffix = provider ? ` (${provider.replace("ExecutionProvider", "")})` : "";
  return (ENGINE_LABELS[name] ?? name) + suffix;
}

export function useEngineOptions() {
  return (
    useSystem().data?.engines.map(({ name }) => ({ value: name, label: getEngineLabel(name) })) ??
    []
  );
}

export function describeCpu({ name, num_cores, isa, vnni }: Api["CpuArchitecture"]): string {
  return `${name}, ${formatCount(num_cores, "core")}, ${isa.toUpperCase()}${vnni ? " with VNNI" : ""}`;
}
