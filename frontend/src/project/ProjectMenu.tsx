import { Menu } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Archive } from "lucide-react";
import { useLocation } from "wouter";
import { type Api, client, unwrapResponse } from "../api/client";
import { getProjectParams } from "../api/items";
import { useDownload } from "../api/useDownload";
import { confirmDeletion } from "../ui/confirm";
import { openDialog } from "../ui/FormDialog";
import { MoreMenu } from "../ui/MoreMenu";
import { NameForm } from "../ui/NameForm";

export function ProjectMenu({ project }: { project: Api["Project"] }) {
  const [, navigate] = useLocation();
  const download = useDownload();
  const path = "/api/projects/{project_id}";
  const remove = useMutation({
    mutationFn: async () => {
      await unwrapResponse(client.DELETE(path, getProjectParams(project.id)));
      navigate("/", { replace: true });
    },
  });
  const save = (name: string, description: string) =>
    unwrapResponse(
      client.PATCH(path, { ...getProjectParams(project.id), body: { name, description } }),
    );
  const about = { label: "Description", text: project.description };
  return (
    <MoreMenu
      subject={project.name}
      editLabel="Rename or describe"
      onEdit={() =>
        openDialog("Project", <NameForm name={project.name} details={about} save={save} />)
      }
      onDelete={() =>
        confirmDeletion(
          project.name,
          "Its models, samples, plans and results go with it.",
          remove.mutate,
        )
      }
    >
      <Menu.Item
        onClick={() => download.mutate(`/api/projects/${project.id}/archive`)}
        leftSection={<Archive size={15} />}
      >
        Export as an archive
      </Menu.Item>
    </MoreMenu>
  );
}
