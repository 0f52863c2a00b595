/** Capturing frames from the camera. */

import { createId } from "./api.js";
import { encodeCanvas } from "./dom.js";

const ERROR_MESSAGES = {
  NotAllowedError: "camera access was denied. Allow it in the browser's site settings.",
  NotFoundError: "no camera was found.",
  NotReadableError: "the camera is in use by another program.",
};

export class Webcam {
  streamId = createId();
  #video;
  #canvas = document.createElement("canvas");

  static async open() {
    if (!navigator.mediaDevices) throw new Error("the browser allows a camera only on localhost or over HTTPS.");
    const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
    try {
      video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: 640, height: 480 } });
      await video.play();
    } catch (error) {
      throw new Error(ERROR_MESSAGES[error.name] ?? `cannot open the camera: ${error.message}`);
    }
    return new Webcam(video);
  }

  constructor(video) {
    this.#video = video;
  }

  async captureFrame() {
    if (!this.#video.srcObject.active) throw new Error("the camera was disconnected.");
    const { videoWidth: width, videoHeight: height } = this.#video;
    Object.assign(this.#canvas, { width, height }).getContext("2d").drawImage(this.#video, 0, 0);
    return { blob: await encodeCanvas(this.#canvas, "image/jpeg", 0.92), width, height };
  }

  close() {
    for (const track of this.#video.srcObject.getTracks()) track.stop();
  }
}
