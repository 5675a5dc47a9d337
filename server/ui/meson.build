ui_files = [
  'api.js',
  'chart.js',
  'dom.js',
  'format.js',
  'icon.svg',
  'index.html',
  'list.js',
  'main.js',
  'metrics.js',
  'results.js',
  'style.css',
  'tensors.js',
  'try.js',
  'upload.js',
]
ui_types = {'css': 'text/css', 'html': 'text/html', 'js': 'text/javascript', 'svg': 'image/svg+xml'}

ui_entries = []
foreach name : ui_files
  text = import('fs').read(name).replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
  ui_entries += '    {"@0@", "@1@; charset=utf-8", "@2@"},'.format(
    name,
    ui_types[name.split('.')[1]],
    text.replace('?', '\\?'), # C would take some of JavaScript's operators for trigraphs
  )
endforeach

server_sources += configure_file(
  input: 'files.c.in',
  output: 'files.c',
  configuration: {'FILES': '\n'.join(ui_entries)},
)
