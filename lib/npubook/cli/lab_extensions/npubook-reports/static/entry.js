// A prebuilt JupyterLab extension. It imports nothing, so it needs no bundler.
//
// JupyterLab's HTML viewer shows a copy of a file in a frame with an opaque origin, whose requests have neither the
// session cookie nor a referrer. For npubook's pages, the frame loads the file from the server instead, and the
// Content-Security-Policy of `ReportFileHandler` in `lab_files.py` decides what the page may do.
(() => {
  "use strict";
  const PAGE_PATH_PATTERN = /(^|\/)(index|campaign|issue|investigate)\.html$/;

  /** Make the HTML `viewer` load the file of its document `context` from the server, if that is one of npubook's pages. */
  function loadPageFromServer(viewer, context) {
    if (!PAGE_PATH_PATTERN.test(context.path)) return;
    viewer.content.sandbox = ["allow-downloads", "allow-modals", "allow-same-origin", "allow-scripts"];
    viewer.content.referrerPolicy = "same-origin";
    viewer.onUpdateRequest = async () => (viewer.content.url = await context.urlResolver.getDownloadUrl(context.path));
  }

  const plugin = {
    id: "npubook-reports:viewer",
    autoStart: true,
    activate: (app) => void app.docRegistry.addWidgetExtension("HTML Viewer", { createNew: loadPageFromServer }),
  };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["npubook-reports"] = { init() {}, get: async () => () => ({ __esModule: true, default: plugin }) };
})();
