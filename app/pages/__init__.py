"""One file a page: its menus, and the layout of its sections."""
