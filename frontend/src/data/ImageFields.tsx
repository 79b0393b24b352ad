import { Select } from "@mantine/core";
import type { Api } from "../api/client";
import { Columns } from "../ui/Columns";
import { NumberField, NumberListField } from "../ui/NumberField";
import type { SettingsFieldProps } from "./settingsFields";
import { useSampleChoices } from "./useSampleChoices";

type Preprocessing = Api["Preprocessing"];

const PRESET_OVERRIDES_CLEARED = {
  resize: null,
  resize_mode: null,
  size_multiple: null,
  crop: null,
  interpolation: null,
  scale: null,
  mean: null,
  std: null,
  channel_order: null,
};

const OPTIONS = {
  resize_mode: ["standard", "letterbox", "fixed_height", "least_scaling"],
  interpolation: ["nearest", "bilinear", "bicubic", "lanczos"],
  channel_order: ["rgb", "bgr"],
} satisfies { [Name in keyof Preprocessing]?: Preprocessing[Name][] };

export function PresetField({ settings, update }: SettingsFieldProps) {
  return (
    <Select
      label="Preset"
      placeholder="From preprocessor_config.json"
      allowDeselect
      data={Object.keys(useSampleChoices().presets)}
      value={settings.preset ?? null}
      onChange={(preset) => update({ ...PRESET_OVERRIDES_CLEARED, preset })}
    />
  );
}

/** `resolved` is the preprocessing of the last validation. Empty fields default to its values. */
export function ImageFields(
  props: SettingsFieldProps & { resolved: Preprocessing | null | undefined },
) {
  const { settings, update, getError, resolved } = props;
  const { presets } = useSampleChoices();
  const defaults = resolved ?? presets[settings.preset ?? ""];
  const renderListField = (label: string, name: "resize" | "crop" | "mean" | "std") => (
    <NumberListField
      label={label}
      integer={name === "resize" || name === "crop"}
      placeholder={defaults?.[name].join(", ")}
      value={settings[name] ?? []}
      error={getError?.(name)}
      onChange={(values) => update({ [name]: values.length ? values : null })}
    />
  );
  const renderSelect = (label: string, name: keyof typeof OPTIONS) => (
    <Select
      label={label}
      data={OPTIONS[name].map((value) => ({ value, label: value.replace("_", " ") }))}
      value={settings[name] ?? defaults?.[name] ?? null}
      onChange={(value) => update({ [name]: value })}
    />
  );
  return (
    <Columns minWidth={200}>
      <PresetField {...props} />
      {renderListField("Resize: side, or height, width", "resize")}
      {renderSelect("Resize mode", "resize_mode")}
      {renderListField("Crop: height, width", "crop")}
      <NumberField
        label="Round sides to a multiple of"
        integer
        placeholder={defaults && `${defaults.size_multiple}`}
        value={settings.size_multiple}
        onChange={(size_multiple) => update({ size_multiple })}
        onClear={() => update({ size_multiple: null })}
      />
      {renderSelect("Interpolation", "interpolation")}
      <NumberField
        label="Value of white"
        positive
        scale={255}
        placeholder={defaults && `${Number((255 * defaults.scale).toPrecision(6))}`}
        value={settings.scale}
        onChange={(scale) => update({ scale })}
        onClear={() => update({ scale: null })}
      />
      {renderListField("Mean", "mean")}
      {renderListField("Standard deviation", "std")}
      {renderSelect("Channel order", "channel_order")}
    </Columns>
  );
}
