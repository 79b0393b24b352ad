import { useProject } from "../project/context";

/** A layer name, truncated at the start because names differ in their suffix. */
export function LayerName({ id }: { id: string }) {
  const { getLayerName, getFullLayerName } = useProject();
  return (
    <div
      dir="rtl"
      title={getFullLayerName(id)}
      style={{ overflow: "hidden", textOverflow: "ellipsis", textAlign: "left" }}
    >
      <bdi dir="ltr">{getLayerName(id)}</bdi>
    </div>
  );
}
