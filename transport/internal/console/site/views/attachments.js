// The files on a message or a result. A node of the first release gives no list of them.

import { downloadButton, readAttachment } from "../download.js";
import { brief, size } from "../format.js";
import { table } from "../components.js";

/** inputOf is the delivery that has the result as an input. @type {(attachments?: Api["Attachment"][], inputOf?: string) => Content} */
export const attachmentTable = (attachments = [], inputOf = undefined) =>
  attachments.length > 0 && table(attachments, (a) => a.name, {
    Attachment: (a) => a.name,
    "#Size": (a) => size(a.size),
    Actions: (a) => downloadButton("Download", a.name, () => readAttachment(a, inputOf)),
  });

/** Names the files in one line, for a cell of a list. @type {(attachments?: Api["Attachment"][]) => string} */
export const attachmentNames = (attachments = []) => attachments.map((a) => `${brief(a.name, 60)} (${size(a.size)})`).join(", ");
