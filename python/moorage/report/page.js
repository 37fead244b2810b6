const figures = JSON.parse(document.getElementById("figures").textContent);
const options = { responsive: true, displayModeBar: false, typesetMath: false };
document.querySelectorAll(".chart").forEach((chart, index) => {
  chart.ariaLabel = chart.parentElement.querySelector("h2").textContent;
  Plotly.newPlot(chart, figures[index].data, figures[index].layout, options);
});

// In a notebook, the frame grows to hold the page.
if (window.frameElement) {
  const fit = () => (window.frameElement.style.height = `${document.body.offsetHeight + 1}px`);
  new ResizeObserver(fit).observe(document.body);
}
