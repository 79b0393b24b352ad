import { useMutation } from "@tanstack/react-query";
import { useRef, useState } from "react";
import { ApiError, CONNECTION_ERROR_MESSAGE } from "./client";
import { getAuthorizationHeaders } from "./sessionToken";

export interface UploadProgress {
  sentBytes: number;
  totalBytes: number;
  cancel: () => void;
}

/** `path` is set only for files that were dragged and dropped. */
type SelectedFile = File & { path?: string };

export type SendFiles = <Response>(
  url: string,
  files: readonly SelectedFile[],
  fields?: Record<string, string>,
) => Promise<Response>;

/** Keep the directory structure: subdirectories are class labels, and external data has paths. */
function getRelativePath(file: SelectedFile): string {
  return (file.path ?? file.name).replace(/^\.?\//, "");
}

/** A mutation that uploads files. Uses XMLHttpRequest, as fetch reports no upload progress. */
export function useUpload<Result>(
  uploadFiles: (files: SelectedFile[], sendFiles: SendFiles) => Promise<Result>,
) {
  const [progress, setProgress] = useState<UploadProgress>();
  const request = useRef<XMLHttpRequest>(null);
  const cancel = () => request.current?.abort();

  const sendFiles: SendFiles = (url, files, fields = {}) =>
    new Promise((resolve, reject) => {
      const form = new FormData();
      for (const [name, value] of Object.entries(fields)) form.append(name, value);
      for (const file of files) form.append("files", file, getRelativePath(file));
      setProgress({
        sentBytes: 0,
        totalBytes: files.reduce((sum, file) => sum + file.size, 0),
        cancel,
      });

      const xhr = new XMLHttpRequest();
      request.current = xhr;
      xhr.open("POST", url);
      for (const header of Object.entries(getAuthorizationHeaders()))
        xhr.setRequestHeader(...header);
      xhr.responseType = "json";
      xhr.upload.onprogress = ({ loaded, total: totalBytes }) =>
        setProgress({ sentBytes: loaded, totalBytes, cancel });
      xhr.onload = () =>
        xhr.status < 300 ? resolve(xhr.response) : reject(new ApiError(xhr.status, xhr.response));
      xhr.onerror = () =>
        reject(new Error(`The upload was interrupted. ${CONNECTION_ERROR_MESSAGE}`));
      xhr.onabort = () => reject(new Error("The upload was cancelled."));
      xhr.send(form);
    });

  const mutation = useMutation({
    mutationFn: (files: SelectedFile[]) => uploadFiles(files, sendFiles),
    meta: { showsError: true },
  });
  return { ...mutation, progress: mutation.isPending ? progress : undefined };
}

export type Upload<Result = unknown> = ReturnType<typeof useUpload<Result>>;
