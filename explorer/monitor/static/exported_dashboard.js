// The dashboard as an exported page.

import { pageData, pagePlotly } from "../../web/static/page.js";
import { mount } from "./dashboard.js";

document.body.classList.add("explorer-monitor-page");
mount(document.body, await pagePlotly(), new AbortController().signal)(await pageData());
