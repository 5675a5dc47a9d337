subdir('unit')
subdir('bench')
subdir('formats')
