import { Select, TagsInput, TextInput } from "@mantine/core";
import type { Api } from "../api/client";
import { Columns } from "../ui/Columns";
import { NumberField } from "../ui/NumberField";
import type { GetFieldError } from "../ui/ServerForm";

type Settings = Api["SampleSettings"];

export interface SettingsFieldProps {
  settings: Settings;
  update: (changes: Settings) => void;
  getError?: GetFieldError;
}

export function TokenizerField({ settings, update, getError }: SettingsFieldProps) {
  return (
    <TextInput
      label="Tokenizer on Hugging Face"
      placeholder="owner/name"
      value={settings.tokenizer ?? ""}
      error={getError?.("tokenizer")}
      onChange={(event) => update({ tokenizer: event.target.value.trim() || null })}
    />
  );
}

export function AudioFields({ settings, update, getError }: SettingsFieldProps) {
  return (
    <NumberField
      label="Sampling rate of the model"
      placeholder="From its configuration"
      unit="Hz"
      integer
      maw={280}
      value={settings.sampling_rate}
      error={getError?.("sampling_rate")}
      onChange={(sampling_rate) => update({ sampling_rate })}
      onClear={() => update({ sampling_rate: null })}
    />
  );
}

export function TableFields({ settings, update }: SettingsFieldProps) {
  return (
    <TagsInput
      label="Feature columns, in the model's order"
      placeholder="All but the label"
      value={settings.feature_columns ?? []}
      onChange={(feature_columns) => update({ feature_columns })}
    />
  );
}

export function TextFields({ settings, update, getError }: SettingsFieldProps) {
  return (
    <Columns minWidth={200}>
      <TokenizerField {...{ settings, update, getError }} />
      <TagsInput
        label="Text column, or a pair"
        placeholder="Detected by name"
        maxTags={2}
        value={settings.text_columns ?? []}
        onChange={(text_columns) => update({ text_columns })}
      />
      <NumberField
        label="Maximum length in tokens"
        placeholder="From the tokenizer"
        integer
        value={settings.max_length}
        error={getError?.("max_length")}
        onChange={(max_length) => update({ max_length })}
        onClear={() => update({ max_length: null })}
      />
      <Select
        label="Pooling of embeddings"
        placeholder="From the model"
        allowDeselect
        data={["mean", "cls", "last_token", "max"]}
        value={settings.pooling ?? null}
        onChange={(pooling) => update({ pooling: pooling as Settings["pooling"] })}
      />
    </Columns>
  );
}

export function LabelFields({ settings, update }: SettingsFieldProps) {
  return (
    <Columns minWidth={200}>
      <TextInput
        label="Label column"
        placeholder="Detected by name"
        value={settings.label_column ?? ""}
        onChange={(event) => update({ label_column: event.target.value || null })}
      />
      <TextInput
        label="Class names, in the model's order"
        placeholder="negative, positive"
        defaultValue={settings.class_names?.join(", ")}
        onChange={({ target }) =>
          update({
            class_names: target.value
              .split(",")
              .map((name) => name.trim())
              .filter(Boolean),
          })
        }
      />
    </Columns>
  );
}
