core_sources += files('edit.c', 'groups.c', 'search.c')
