// Reads what packing.py wrote.

const ARRAYS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/**
 * @param {Uint8Array} packed
 * @returns {any}
 */
export function unpack(packed) {
  // A typed array must start at a multiple of its item size, and a message's buffer need not.
  const bytes = packed.byteOffset % 8 ? packed.slice() : packed;
  const buffer = /** @type {ArrayBuffer} */ (bytes.buffer);
  const body = 4 + new DataView(buffer, bytes.byteOffset).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(4, body)), (_, value) => {
    /** @type {[keyof typeof ARRAYS, number, number, boolean] | undefined} */
    const place = value?.["\0array"];
    if (!place) return value;
    const [type, offset, length, split] = place;
    if (!split) return new ARRAYS[type](buffer, bytes.byteOffset + body + offset, length);
    const array = new ARRAYS[type](length);
    const [joined, size] = [new Uint8Array(array.buffer), array.BYTES_PER_ELEMENT];
    for (let byte = 0, from = body + offset; byte < size; byte++) {
      for (let i = 0; i < length; i++) joined[i * size + byte] = bytes[from++];
    }
    return array;
  });
}

/** @param {Uint8Array} bytes */
export async function gunzip(bytes) {
  const stream = new Blob([/** @type {BlobPart} */ (bytes)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * @param {string} text
 * @returns {Uint8Array}
 */
export function fromBase64(text) {
  const native = /** @type {any} */ (Uint8Array).fromBase64;
  if (native) return native(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** @param {Uint8Array} bytes */
export function toBase64(bytes) {
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}
