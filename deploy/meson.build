# What `make install` adds to the two programs.
data = get_option('datadir')
manual = data / 'doc/lateen'

install_subdir('chart', install_dir: data / 'lateen')
install_subdir('migration', install_dir: data / 'lateen')
install_subdir('../examples', install_dir: data / 'lateen')
install_subdir('../docs', install_dir: manual)
install_data('../README.md', '../SECURITY.md', '../CONTRIBUTING.md', '../LICENSE', install_dir: manual)
# Where the manual's links expect them.
install_symlink('examples', install_dir: manual, pointing_to: '../../lateen/examples')
install_symlink('deploy', install_dir: manual, pointing_to: '../../lateen')
install_symlink('docs', install_dir: data / 'lateen', pointing_to: '../doc/lateen/docs')

# They are made from the program's help, so it has to run here. An instrumented build is not for installing.
if not meson.is_cross_build() and not sanitized and not get_option('b_coverage')
  custom_target(
    'man-pages',
    output: 'man1',
    command: [find_program('manual/man_pages.py'), program, '@OUTPUT@'],
    depend_files: files('manual/commands.py', 'manual/lateen-cni.1'),
    install: true,
    install_dir: get_option('mandir'),
  )
  custom_target(
    'completion',
    output: ['lateen', '_lateen'],
    command: [find_program('manual/completion.py'), program, '@OUTPUT@'],
    depend_files: files('manual/commands.py', 'manual/lateen.bash', 'manual/lateen.zsh'),
    install: true,
    install_dir: [data / 'bash-completion/completions', data / 'zsh/site-functions'],
  )
endif
