// Puts what perfkit's widgets publish into the notebook of their own kernel. snapshot.py is the
// other half. JupyterLab alone stops following an output once the page is reloaded, and forgets it
// when its cell is run. It keeps a cell's metadata, and sends that to the kernel with the cell.
(() => {
  const PUBLISH_ALL =
    'getattr(__import__("sys").modules.get("perfkit.widgets.snapshot"), "publish_all", int)()';

  function* snapshots(context) {
    for (const { outputs } of context.model.cells) {
      for (let index = 0; index < (outputs?.length ?? 0); index++) {
        const output = outputs.get(index);
        if (output.metadata.perfkit_copy) yield { outputs, index, output };
      }
    }
  }

  function keep(context, { data, metadata: { perfkit_state: state, ...metadata } }) {
    const owner = state && [...context.model.cells].find(cell => cell.id === state.cell);
    owner?.setMetadata(state.key, state.text);
    for (const { outputs, index, output } of snapshots(context)) {
      if (output.metadata.perfkit_copy !== metadata.perfkit_copy) continue;
      const isCurrent = Object.keys(data).every(kind => output.data[kind] === data[kind]);
      if (!isCurrent || output.metadata.perfkit_state) {
        outputs.set(index, { output_type: "display_data", data, metadata });
      }
    }
  }

  function follow(app, panel, context) {
    const session = context.sessionContext;
    session.iopubMessage.connect((_, { content }) => {
      if (content.metadata?.perfkit_copy) keep(context, content);
    });
    // Runs may have finished while the page was away, or since it was last saved.
    session.connectionStatusChanged.connect((_, status) => {
      const keeps = cell => Object.keys(cell.metadata).some(key => key.startsWith("perfkit_"));
      if (status === "connected" && [...context.model.cells].some(keeps)) {
        const request = { code: PUBLISH_ALL, silent: true, store_history: false };
        session.session.kernel.requestExecute(request);
      }
    });
    // A widget's links are not resolved against the notebook, as those of an output are.
    panel.node.addEventListener("click", event => {
      const link = event.target.closest("a.perfkit-file");
      if (!link) return;
      event.preventDefault();
      const { pathname } = new URL(link.getAttribute("href"), `file:///${encodeURI(context.path)}`);
      app.commands.execute("docmanager:open", { path: decodeURIComponent(pathname.slice(1)) });
    });
  }

  const plugin = {
    id: "perfkit:snapshots",
    autoStart: true,
    activate(app) {
      app.docRegistry.addWidgetExtension("Notebook", {
        createNew: (panel, context) => follow(app, panel, context),
      });
    },
  };

  // The container that JupyterLab loads a prebuilt extension from. This one imports nothing, so it
  // needs no bundler.
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB.perfkit = {
    init() {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
