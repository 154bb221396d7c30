// Saves attachments and output to the person's disk. Whatever type its author gave it, a file is never shown as a page.

import { swarm } from "./address.js";
import { read } from "./api.js";
import { showToast } from "./dialog.js";
import { sentence } from "./format.js";
import { el } from "./html.js";
import { asRefusal, Refusal } from "./nodes.js";

// The browser reads the address some time after the click.
const keepAddressMs = 60_000;

/** @type {(label: string, name: string, fetchContent: () => Promise<BlobPart>) => Content} */
export function downloadButton(label, name, fetchContent) {
  async function onClick() {
    showToast(`Downloading ${name}…`);
    try {
      const href = URL.createObjectURL(new Blob([await fetchContent()], { type: "application/octet-stream" }));
      Object.assign(document.createElement("a"), { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), keepAddressMs);
      showToast("");
    } catch (error) {
      showToast(sentence(asRefusal(error).message), true);
    }
  }
  return el("button", { "aria-label": `${label}: ${name}`, onClick }, label);
}

/** Reads an attachment, and checks its digest. @type {(attachment: Api["Attachment"], inputOf?: string) => Promise<BlobPart>} */
export async function readAttachment({ messageId, digest, size }, inputOf) {
  // The address may change between two chunks.
  const request = { messageId, digest, inputOf, meta: { swarm: swarm() } };
  const content = new Uint8Array(Number(size));
  let offset = 0;
  while (offset < content.length) {
    const chunk = atob((await read("ReadAttachment", { ...request, offset: String(offset) })).data);
    if (chunk === "") break;
    for (let i = 0; i < chunk.length; i++) content[offset + i] = chunk.charCodeAt(i);
    offset += chunk.length;
  }
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  if (`sha256:${Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("")}` !== digest) {
    throw new Refusal("", "the file does not match its digest, so it was not saved; try again, and if that fails too, run: ruche admin verify");
  }
  return content;
}

/** Reads a task's output, from an offset to at least the size that the delivery gives. @type {(d: Api["Delivery"], offset: number) => Promise<string>} */
export async function readOutput(d, offset) {
  const request = { deliveryId: d.id, meta: { swarm: swarm() } };
  let text = "";
  while (offset < Number(d.outputBytes)) {
    const { chunks, nextOffset } = await read("ReadOutput", { ...request, offset: String(offset) });
    if (chunks.length === 0) break;
    text += chunks.map((chunk) => chunk.text).join("");
    offset = Number(nextOffset);
  }
  return text;
}
