subdir('unit')
subdir('bench')
subdir('formats')
subdir('fuzz')
