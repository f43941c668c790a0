// A figure opens at full size, which a phone needs. A table that is cut off says so.
addEventListener("DOMContentLoaded", () => {
  for (const image of document.querySelectorAll(".cell_output img")) {
    const link = Object.assign(document.createElement("a"), { href: image.src, className: "divlib-figure" });
    image.replaceWith(link);
    link.append(image);
  }
  const watcher = new ResizeObserver((entries) => {
    for (const { target } of entries) {
      target.classList.remove("cut");  // the cue changes the width that decides on it, so measure without
      target.classList.toggle("cut", target.scrollWidth > target.clientWidth + 1);
      target.classList.toggle("tall", target.matches(".divlib-scroll.cut") && target.scrollHeight > target.clientHeight + 1);
    }
  });
  for (const table of document.querySelectorAll(".divlib-scroll, .pst-scrollable-table-container, pre")) watcher.observe(table);
  // Pointing at a seed shows its value, and should not also unfold its claim.
  for (const mark of document.querySelectorAll("[data-value]")) mark.onclick = (event) => event.preventDefault();

  const reveal = () => {
    let next = document.getElementById(location.hash.slice(1));
    while (next?.matches(".divlib-anchor")) next = next.nextElementSibling;
    if (next?.matches("details")) next.open = true;
  };
  addEventListener("hashchange", reveal);
  reveal();
});
