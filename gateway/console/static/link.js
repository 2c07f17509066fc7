// A one-time link carries its code in the fragment, which no server or proxy sees. Without this, paste the link.
function takeCode() {
  if (/^#[\w-]{43}$/.test(location.hash)) {
    document.getElementById("code").value = location.hash.slice(1);
    history.replaceState(null, "", location.pathname + location.search);
    document.getElementById("enter").focus();
  }
}
addEventListener("hashchange", takeCode);
takeCode();
