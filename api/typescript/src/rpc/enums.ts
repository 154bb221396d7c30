import type { DescEnumValue } from "@bufbuild/protobuf";

/** Gives DELIVERY_STATE_COMPLETED as "completed". */
export function enumName(value: DescEnumValue): string {
  return value.localName.toLowerCase();
}
