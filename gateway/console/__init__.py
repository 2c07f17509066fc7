"""The web console for approvers and operators: a shell over the service, like the API. See docs/guides/console.md."""
